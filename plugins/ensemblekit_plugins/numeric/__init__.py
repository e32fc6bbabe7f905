"""Dense linear algebra whose results depend on neither the threads nor the batch."""
