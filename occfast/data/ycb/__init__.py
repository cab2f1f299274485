"""OS-YCB (Ernst et al., 2020): household objects behind other objects, rendered for two eyes."""
