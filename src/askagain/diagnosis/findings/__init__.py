"""From a diagnosis's volleys to its conclusions."""
