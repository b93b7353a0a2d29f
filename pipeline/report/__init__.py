"""Documents, tables and figures of any results. No statistics."""
