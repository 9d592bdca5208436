"""Puts gift_verl's config groups and recipes on Hydra's search path."""

from importlib.resources import files

from hydra.core.config_search_path import ConfigSearchPath
from hydra.plugins.search_path_plugin import SearchPathPlugin


class GiftSearchPath(SearchPathPlugin):
    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        search_path.append(provider="gift_verl", path=f"file://{files('gift_verl') / 'configs'}")
