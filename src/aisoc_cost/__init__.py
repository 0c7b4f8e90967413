"""What LLM calls cost: measured, estimated or not measured, and never a false figure."""
