"""Vessel records, their corrections, storage, matching and reports. This package opens no video or model."""
