"""Lava-DL's HDF5 format, as an export and a back end."""
