"""One reader for each way that data sets are laid out. `recognise` chooses among them."""
