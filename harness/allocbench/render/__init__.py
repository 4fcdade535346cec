"""Turns reports into text and pictures, knowing nothing of what they are about."""
