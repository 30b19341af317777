"""The methods behind `solve`. Each improves one `Search`, and gives up if it proves slow."""
