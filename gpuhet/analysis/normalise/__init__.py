"""Put plates and batches on one scale, by their controls."""
