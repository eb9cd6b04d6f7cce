"""A traced call as plain data, and what its ops mean. It knows no chip."""
