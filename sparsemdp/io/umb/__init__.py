"""UMB, the unified Markov binary format that Storm and PRISM export."""
