"""The Python interface. Like the command line, it joins the engine and the study."""
