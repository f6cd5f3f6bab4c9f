"""A program as event-driven C99, for microcontrollers and as a back end."""
