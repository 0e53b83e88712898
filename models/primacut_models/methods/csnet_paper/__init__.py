"""`csnet-paper`: CSNet and neighborhood reversible flow (NRF), as their paper defines them."""
