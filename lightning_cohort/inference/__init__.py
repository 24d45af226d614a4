"""The commands that sample from models and train nothing: predict, probe, failures, rephrase."""
