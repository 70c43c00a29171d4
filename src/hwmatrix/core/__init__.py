"""Drives the stages, from a plan to its reports. Every front comes here."""
