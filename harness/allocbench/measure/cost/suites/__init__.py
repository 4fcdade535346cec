"""Turns suite manifests, built trees and the user's own command into cases to measure."""
