"""What the commands do: launch, check and evaluate runs."""
