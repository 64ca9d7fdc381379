"""Internal: the passes that turn a graph into a blueprint, and the protocol that a back end fulfils."""
