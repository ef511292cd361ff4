"""From the stored cells to the answers: what is asked, and each analysis in its turn."""
