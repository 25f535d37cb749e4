"""Operations on frames: their parameters, output formats, OpenCV twins and GPU steps."""
