"""What the report's page shows: graphs as cards with formulas, laid out by Graphviz."""
