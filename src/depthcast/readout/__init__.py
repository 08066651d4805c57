"""From fitted state to depth at a query."""
