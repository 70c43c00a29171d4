"""Processor architectures: their CPU models, features and instructions."""
