"""What a change would destroy or put at risk, worked out before it is made."""
