"""Assigners, which select the predictions that each ground-truth box trains."""
