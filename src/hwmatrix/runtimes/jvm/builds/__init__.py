"""Asks Maven or Gradle how a project runs its tests."""
