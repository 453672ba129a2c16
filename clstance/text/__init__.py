"""From text to passages, tokens and packed rows."""
