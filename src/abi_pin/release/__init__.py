"""The maintainer's side: building, packing and publishing variants."""
