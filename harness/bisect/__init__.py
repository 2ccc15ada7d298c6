"""From a good and a bad end to the change between them that is to blame."""
