import com.sun.tools.javac.processing.JavacProcessingEnvironment;
import java.util.Set;
import javax.annotation.processing.*;
import javax.lang.model.element.TypeElement;

/** An annotation processor that uses the inside of javac. */
@SupportedAnnotationTypes("*")
public class Peek extends AbstractProcessor {
    public boolean process(Set<? extends TypeElement> annotations, RoundEnvironment round) {
        return ((JavacProcessingEnvironment) processingEnv).getContext() == null;
    }
}
