"""The gate's rules, each checked in two directions, and the faults that its self-test plants.

A check imports the product inside its function, because the self-test loads a different copy for each fault.
"""
