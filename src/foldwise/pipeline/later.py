from foldwise.pipeline.new_data import batches as batches  # forward
from foldwise.pipeline.new_data import labelled_rows as labelled_rows  # forward
from foldwise.pipeline.new_data import read_rows as read_rows  # forward
