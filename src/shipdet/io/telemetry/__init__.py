"""Camera telemetry from video subtitles and photo metadata."""
