"""BLT networks: bottom-up, lateral and top-down connections (Ernst, Triesch and Burwick, 2020)."""
