"""ION (ingroup-outgroup neutralisation): data, training, evaluation and shipping of an adapter."""
