"""Models as lasting data: `schema` says what is stored, and `mapping` ties it to the running state."""
