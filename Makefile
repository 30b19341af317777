PYTHON ?= python3

.PHONY: demo test lint notebooks

demo: .venvs/deep/installed
	.venvs/deep/bin/bellmark compare FrozenLake-v1 \
		--methods value_iteration,policy_iteration,dqn,ppo --steps 50000 --seeds 20 --out demo

test: .venvs/dev/installed
	.venvs/dev/bin/python -m pytest --numprocesses auto --dist worksteal

lint: .venvs/dev/installed
	.venvs/dev/bin/ruff check
	.venvs/dev/bin/ruff format --check
	.venvs/dev/bin/mypy
	.venvs/dev/bin/lint-imports

# ONLY="1 7" rebuilds just those lessons.
notebooks: .venvs/dev/installed
	.venvs/dev/bin/python -m docs.build_notebooks $(ONLY)

# An environment is named after the extra that it holds.
.venvs/%/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venvs/$*
	.venvs/$*/bin/python -m pip install --quiet --constraint constraints.txt --editable ".[$*]"
	touch $@
