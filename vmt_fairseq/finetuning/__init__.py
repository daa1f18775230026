"""`vmt.finetune`: reward fine-tuning from one Python call."""
