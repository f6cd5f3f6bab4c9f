"""Users' data as batches of samples: arrays, files, data sets, labels, images and codings."""
