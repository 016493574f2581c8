"""The neural components, HAN and RiskBERT, and the training loop that they share."""
