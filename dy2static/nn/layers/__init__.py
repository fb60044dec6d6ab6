"""The built-in layers. They are converted like the user's code, so that their settings are guarded."""
