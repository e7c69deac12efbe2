"""Pid 1 of the cloud: moto, and what makes its records real. booting-cloud starts it in DIR, in new namespaces.

Its network namespace is the router of every VPC, and all that there is of the internet.
"""
