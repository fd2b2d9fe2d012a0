"""Derivatives of any graph."""

from graphc.gradient.reverse import grad
