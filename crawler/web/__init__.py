"""HTTP clients that enforce robots.txt, opt-outs, rate limits and the private-address policy."""
