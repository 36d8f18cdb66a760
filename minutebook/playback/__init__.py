"""An ACP agent that plays a recorded session back."""
