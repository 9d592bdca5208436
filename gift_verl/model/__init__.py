"""From a language model to compact distributions. Needs neither verl nor Ray."""
