"""Mathematical answers: finding one in a reply, respelling it, and comparing two."""
