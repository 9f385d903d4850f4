"""Curves from the logs of other tools, as those tools save them."""
