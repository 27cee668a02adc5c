"""The frame loop of a survey, and the commands that run it."""
