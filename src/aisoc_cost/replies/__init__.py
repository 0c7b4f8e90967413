"""From bytes to evidence: replies, streams, the gateway's records and reported batches. No I/O."""
