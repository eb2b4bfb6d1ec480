"""Sound classification: what an encoder or a front end hears."""
