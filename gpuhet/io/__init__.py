"""Folder layouts, images, plate maps, cell tables and the HDF5 store."""
