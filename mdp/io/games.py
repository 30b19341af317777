"""A game in an archive: its model's arrays, and who moves in each state."""

from mdp.io.archive import Archive, FilePath, write_archive
from mdp.io.models import archived_model, checking, pack_model
from mdp.io.pomdps import check_suffix
from mdp.models.game import Game

GAME = "game"


def save_game(game: Game, path: FilePath) -> None:
    check_suffix(path, "a game")
    header, arrays = pack_model(game.model)
    write_archive(path, GAME, header, arrays | {"players": game.players})


def archived_game(archive: Archive, path: FilePath) -> Game:
    model = archived_model(archive, path)
    with checking(path):
        return Game(model, archive.arrays["players"])
